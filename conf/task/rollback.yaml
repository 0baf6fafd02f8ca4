# Return model.name to its previous champion.
type: rollback
format: table
