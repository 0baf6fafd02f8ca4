# Alibaba Cloud OSS, through its S3 interface. The options are s3fs's.
url: ${oc.env:FRAMEWORK_OSS_URL,null}
protocol: oss
options:
  key: ${oc.env:OSS_ACCESS_KEY_ID,null}
  secret: ${oc.env:OSS_ACCESS_KEY_SECRET,null}
  endpoint_url: null
  config_kwargs:
    s3:
      addressing_style: virtual
retry_seconds: 300
