import os

# They cost money and reach the internet, so they are not even collected unless they are asked for.
collect_ignore = [] if os.environ.get("MOORAGE_TEST_AWS_REGION") else ["test_aws.py"]
