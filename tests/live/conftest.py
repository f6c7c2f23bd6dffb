import os

# They reach the internet, and one costs money, so they are not even collected unless they are asked for.
ASKED_FOR_BY = {"test_aws.py": "MOORAGE_TEST_AWS_REGION", "test_model.py": "MOORAGE_TEST_TRANSFORMERS"}
collect_ignore = [file for file, variable in ASKED_FOR_BY.items() if not os.environ.get(variable)]
