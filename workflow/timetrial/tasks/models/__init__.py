"""Build models from timm, torchvision, transformers, or the user's own file."""
