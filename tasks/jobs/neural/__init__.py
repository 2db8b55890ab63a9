"""The jobs on transformers. Planning imports their modules, so torch comes in only with a model."""
