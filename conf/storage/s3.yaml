# Amazon S3, or any store that speaks its protocol. The usual AWS_* variables apply, and the options are s3fs's.
url: ${oc.env:FRAMEWORK_S3_URL,null}
protocol: s3
options: {}
retry_seconds: 300
