# Make a version of model.name the champion, or point another alias to it.
type: promote
version: null
alias: champion
format: table
