# The Hugging Face Hub. Needs the extra `hub`.
use:
  huggingface: true
repo_id: null  # by default the run's name
organization: null  # for a bare name; by default the token's owner
token: null  # by default HF_TOKEN, or the stored login
private: true
strategy: end  # every_save also pushes during training
every_seconds: 60  # the least time between those pushes
commit_message: null
branch: null
tag: null
card_template: null  # a Jinja file in place of the built-in card
license: null
