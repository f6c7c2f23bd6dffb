"""An order for one certificate from an ACME directory. Every method blocks."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from acme import challenges, client, crypto_util, errors, messages
from cryptography.hazmat.primitives.asymmetric import ec
from josepy.errors import Error as JoseError
from josepy.jwa import ES256
from josepy.jwk import JWKEC

from moorage.errors import Unavailable
from moorage_proxy.gateways.certificates import key_text
from moorage_proxy.landscape import Keys

CALL_TIMEOUT = 20
ORDER_TIMEOUT = timedelta(seconds=90)
MAX_PROBLEM = 500


class Order:
    def __init__(self, directory: str, ca: str, account_seed: bytes, hostname: str) -> None:
        """The account follows from the seed, so it need not be stored."""
        number = int.from_bytes(account_seed[:31]) + 1  # below the curve's order
        self._account = JWKEC(key=ec.derive_private_key(number, ec.SECP256R1()))
        self._private_key = key_text(ec.generate_private_key(ec.SECP256R1()))
        with _explained(directory):
            self._client = self._log_in(directory, ca)
            self._order = self._client.new_order(crypto_util.make_csr(self._private_key.encode(), [hostname]))
        self._directory = directory
        pending = (each.body for each in self._order.authorizations if each.body.status != messages.STATUS_VALID)
        offered = (challenge for authorization in pending for challenge in authorization.challenges)
        self._challenge = next((each for each in offered if isinstance(each.chall, challenges.HTTP01)), None)

    @property
    def challenge(self) -> tuple[str, str] | None:
        """The path that the directory will ask for, and the answer. None if it remembers an earlier proof."""
        return (self._challenge.chall.path, self._challenge.validation(self._account)) if self._challenge else None

    def finish(self) -> Keys:
        with _explained(self._directory):
            if self._challenge:
                self._client.answer_challenge(self._challenge, self._challenge.response(self._account))
            deadline = datetime.now() + ORDER_TIMEOUT  # noqa: DTZ005 - the library compares it with local time
            return Keys(self._client.poll_and_finalize(self._order, deadline).fullchain_pem, self._private_key)

    def _log_in(self, directory: str, ca: str) -> client.ClientV2:
        network = client.ClientNetwork(self._account, alg=ES256, user_agent="moorage", timeout=CALL_TIMEOUT)
        network.verify_ssl = ca or True  # type: ignore[assignment]
        acme = client.ClientV2(client.ClientV2.get_directory(directory, network), network)
        try:
            acme.new_account(messages.NewRegistration.from_data(terms_of_service_agreed=True))
        except errors.ConflictError as known:
            network.account = messages.RegistrationResource(uri=known.location, body=messages.Registration())
        return acme


@contextmanager
def _explained(directory: str) -> Iterator[None]:
    try:
        yield
    except errors.ValidationError as failure:
        tried = (challenge for each in failure.failed_authzrs for challenge in each.body.challenges)
        details = "; ".join(str(each.error.detail) for each in tried if each.error)
        advice = "Its DNS record must lead to this server's port 80"
        raise Unavailable(f"the ACME server could not check it ({details[:MAX_PROBLEM]}). {advice}") from None
    except errors.TimeoutError:
        raise Unavailable(f"{directory} took too long") from None
    except OSError as error:
        cause = (
            "its certificate is not trusted. See `acme_ca`" if "CERTIFICATE" in str(error) else "it cannot be reached"
        )
        raise Unavailable(f"{directory} failed: {cause}") from None
    except (errors.Error, JoseError, ValueError) as error:
        raise Unavailable(f"{directory} failed: {str(error).strip()[:MAX_PROBLEM]}") from None
