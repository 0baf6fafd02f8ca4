# Return model.name to its previous champion, or another alias to its previous version.
type: rollback
alias: champion
format: table
