"""YAML to frozen, validated models, with errors that name file and line."""
