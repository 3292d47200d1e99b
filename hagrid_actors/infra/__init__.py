"""What outlasts a sync: the journal that resumes it, and the beans and cursors of incremental steps."""
