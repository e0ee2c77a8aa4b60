"""Who must sign an approval, and what each of their answers does to the flow."""
