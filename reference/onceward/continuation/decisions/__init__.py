"""Pure functions over frozen values. Each icontract condition names its rule."""
