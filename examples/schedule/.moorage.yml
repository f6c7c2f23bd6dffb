type: task
name: disk-report
schedule:
  cron: "*/5 * * * *" # in UTC
max_duration: 1m
commands:
  - date -u
  - df -h .
