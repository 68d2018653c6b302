from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qctl import InvalidInput
from qctl.connection.settings import resolve
from qctl.connection.urls import parse


@pytest.mark.parametrize(
    ("url", "addresses", "db", "master", "has_tls"),
    [
        ("redis://h", [("h", 6379)], 0, None, False),
        ("valkey://h:1/3", [("h", 1)], 3, None, False),
        ("valkeys://[::1]:2/", [("::1", 2)], 0, None, True),
        ("rediss://my_host?db=4", [("my_host", 6379)], 4, None, True),
        ("unix:///run/r.sock?db=2", [("/run/r.sock", 0)], 2, None, False),
        ("rediss+cluster://a:1,b:2", [("a", 1), ("b", 2)], 0, None, True),
        ("redis+sentinel://a,b:2/main/5", [("a", 26379), ("b", 2)], 5, "main", False),
        ("redis+socket:///run/r.sock?virtual_host=3", [("/run/r.sock", 0)], 3, None, False),
        ("redis://h?family=0&protocol=3&health_check_interval=30", [("h", 6379)], 0, None, False),
        ("redis://h/1?retry_on_timeout=False&max_connections=9", [("h", 6379)], 1, None, False),
        ("h:1,defaultDatabase=3", [("h", 1)], 3, None, False),
        ("redis://h?ssl=true", [("h", 6379)], 0, None, True),
        ("redis://h?ssl=False", [("h", 6379)], 0, None, False),
        ("sentinel://a:1/2;sentinel://b:2/2?master_name=m", [("a", 1), ("b", 2)], 2, "m", False),
        (
            "c.example:6380,password=a+b=,ssl=True,abortConnect=False",
            [("c.example", 6380)],
            0,
            None,
            True,
        ),
    ],
)
def test_every_supported_url_form_is_parsed(url, addresses, db, master, has_tls):
    found = parse(url)
    assert (list(found.addresses), found.db, found.master) == (addresses, db, master)
    assert (found.tls is not None) == has_tls


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("", "is empty"),
        ("localhost:6379", "no scheme"),
        ("redis://", "names no host"),
        ("redis://h:99999", "port"),
        ("redis://h/abc", "database that is not a number"),
        ("redis://a,b", "several hosts"),
        ("redis://h?retry_on_timeout=true", "would send a write twice"),
        ("redis://h?retry_on_error=TimeoutError", "would send a write twice"),
        ("redis://h?socket_timeout=soon", "not a number"),
        ("redis://h?sslmode=require", "no TLS scheme"),
        ("rediss://h?ssl_cert_reqs=maybe", "ssl_cert_reqs"),
        ("rediss://h?ssl_validate_ocsp=true", "OCSP"),
        ("sentinel://h:1/0", "master_name"),
        ("://h", "no scheme"),
        ("REDIS_URL=redis://h", "just the URL"),
        ("redis://:a@h/1;redis://:a@i/1", "several servers"),
        ("redis://h?ssl_cert_reqs=none", "no TLS scheme"),
        ("rediss://h?ssl_ca_certs=/no/such/file", "cannot be read"),
        ("redis+sentinel://h", "names no master"),
        ("unix://r.sock", "names no socket"),
        ("redis://hunter2@h", "user but no password"),
        ("redis://:hun/ter2@h", "stray @"),
        ("redis://:hun#ter2@h", "stray @"),
    ],
)
def test_a_bad_url_is_refused_with_its_cause_and_without_its_password(url, cause):
    with pytest.raises(InvalidInput, match=cause) as refusal:
        parse(url)
    assert "ter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        *((word, "none") for word in ("none", "None", "CERT_NONE", "ssl.CERT_NONE", "0")),
        *((word, "required") for word in ("required", "CERT_REQUIRED", "CERT_OPTIONAL")),
    ],
)
def test_every_spelling_of_ssl_cert_reqs(given, meant):
    tls = parse(f"rediss://h?ssl_cert_reqs={given}").tls
    assert (tls["ssl_cert_reqs"], tls["ssl_check_hostname"] == "true") == (meant, meant != "none")


def test_socket_timeout_is_the_timeout_unless_one_is_given():
    def timeout(url, given=None):
        return resolve(url, None, None, given, None, None).timeout

    url = "redis://h?socket_timeout=2.5"
    assert (timeout(url), timeout(url, 7), timeout("redis://h?socket_timeout=0.0")) == (2.5, 7, 10)


def test_a_connection_string_keeps_its_password():
    assert parse("h:6380,password=a+b/c%41=,ssl=True").password == "a+b/c%41="


def test_the_password_argument_overrides_the_url_which_overrides_the_environment():
    assert parse("redis://:url@h", "given", "variable").password == "given"
    assert parse("redis://:url@h", None, "variable").password == "url"
    assert parse("redis://user@h", None, "variable").password == "variable"


words = st.text(st.characters(codec="utf-8", exclude_characters="\0"), min_size=1)


@given(words, words, st.integers(1, 65535), st.integers(0, 15))
def test_percent_encoded_credentials_round_trip(user, password, port, db):
    found = parse(f"redis://{quote(user, safe='')}:{quote(password, safe='')}@h:{port}/{db}")
    assert (found.username, found.password, found.db) == (user, password, db)
    assert found.addresses == (("h", port),)


@given(st.text(":/?#@%&=,[]a1 ", max_size=8))
def test_an_unescaped_password_is_never_shown_or_mistaken_for_a_host(middle):
    try:
        found = parse(f"redis://:SEC{middle}RET@h")
    except InvalidInput as error:
        assert "SEC" not in str(error) and "RET" not in str(error)
    else:
        assert found.addresses == (("h", 6379),)
        assert "SEC" not in repr(found)
