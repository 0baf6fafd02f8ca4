# Azure Blob Storage. Needs the adlfs package, whose options apply.
url: ${oc.env:FRAMEWORK_AZURE_URL,null}
protocol: az
options: {}
retry_seconds: 300
