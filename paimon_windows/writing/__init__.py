"""All that writes to a table. Reading never comes here."""
