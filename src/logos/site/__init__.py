"""A site: one runtime's supervisor, router, plugin processes and receipts."""
