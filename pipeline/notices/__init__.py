"""The notes and warnings of a run. docs/notices.md lists their codes."""
