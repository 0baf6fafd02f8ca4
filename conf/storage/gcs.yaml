# Google Cloud Storage. Needs the gcsfs package, whose options apply.
url: ${oc.env:FRAMEWORK_GCS_URL,null}
protocol: gs
options: {}
retry_seconds: 300
