"""Reading tables and directories into cohorts."""
