type: rules
keep_all: true
