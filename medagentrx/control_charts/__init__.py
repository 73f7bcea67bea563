"""The monitor's charts: patients in order of arrival in, alarms out. No file, no clock."""
