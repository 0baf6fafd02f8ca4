# A folder on this machine. The URL may also be any other that fsspec knows.
url: runs
protocol: null
options: {}
retry_seconds: 300
