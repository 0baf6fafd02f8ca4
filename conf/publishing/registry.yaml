# A numbered version under <storage.url>/models/<model.name>. The gate decides whether it becomes the champion.
use:
  registry: true
card_template: null  # a Jinja file in place of the built-in card
license: null
