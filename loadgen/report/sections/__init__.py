"""The sections of a run's report. Each is one module here, with its row in `table.SECTIONS`."""
