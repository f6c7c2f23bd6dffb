"""Where the console is, for those that lead to it."""

ROOT = "/console"
SIGN_IN = f"{ROOT}/sign-in"
COOKIE = "moorage_session"
