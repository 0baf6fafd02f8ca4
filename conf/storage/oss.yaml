# Alibaba Cloud OSS, through its S3 interface. The platform's OSS_* variables apply, and the options are s3fs's.
url: ${oc.env:FRAMEWORK_OSS_URL,null}  # by default runs/ in the first of OSS_BUCKETS
protocol: oss
options: {}
retry_seconds: 300
