//! Date parameters, calendars, task graphs and run history.
