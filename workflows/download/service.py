"""Asking a public service politely, and with patience."""

import logging
from dataclasses import dataclass
from importlib.metadata import version
from time import sleep

import requests

from sar2map.pipeline.credentials import public
from sar2map.pipeline.errors import InputError

log = logging.getLogger(__name__)

BUSY = (429, 500, 502, 503, 504)  # Overpass answers 429 past a user's rate and 504 past its own; S3 500 and 503
WAITS_S = (15, 30, 60, 120, 240)  # Overpass frees a slot after a few times the length of the last query
LONGEST_WAIT_S = 600
TIMEOUTS_S = (30, 240)  # to connect, and of silence: a query may run for 180 s before its first byte
CUT_SHORT = (requests.exceptions.ChunkedEncodingError, requests.exceptions.ReadTimeout)


@dataclass(frozen=True)
class Service:
    name: str
    option: str  # that gives another address

    def ask(self, address: str, form: dict[str, str] | None = None) -> bytes:
        """The whole answer to a GET or, with a form, to a POST."""
        headers = {"User-Agent": f"sar2map/{version('sar2map')}"}
        for wait_s in (*WAITS_S, None):
            try:
                answer = requests.request(
                    "POST" if form else "GET", address, data=form, headers=headers, timeout=TIMEOUTS_S
                )
            except CUT_SHORT:
                trouble, asked = "broke off", ""
            except (requests.RequestException, ValueError) as error:
                raise self.failure(address, f"cannot be reached ({type(error).__name__})") from None
            else:
                if answer.status_code == requests.codes.ok:
                    return answer.content
                trouble, asked = f"answered {answer.status_code} {answer.reason}", answer.headers.get("Retry-After", "")
                if answer.status_code not in BUSY:
                    break
            if wait_s is None or (wait_s := int(asked) if asked.isdecimal() else wait_s) > LONGEST_WAIT_S:
                break
            log.info("%s %s: asking again in %d s", self.name, trouble, wait_s)
            sleep(wait_s)
        raise self.failure(address, trouble)

    def failure(self, address: str, trouble: str) -> InputError:
        return InputError(
            f"{self.name} at {public(address)} {trouble}. What has arrived is kept: run the same command later to go "
            f"on, or give another address with {self.option}."
        )
