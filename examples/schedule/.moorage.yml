type: task
name: disk-report
schedule:
  cron: "* * * * *" # every minute. Hours are in UTC.
max_duration: 1m
commands:
  - date -u
  - df -h .
