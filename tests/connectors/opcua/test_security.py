import pytest
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from pydantic import ValidationError

from connectors.opcua.certificates import Keystore, self_signed, thumbprint
from gateway.sim.profiles import Profile

SECURE = {"security": "sign-and-encrypt"}


@pytest.fixture
def trusted(gateway, plc):
    Keystore(gateway.data_dir, "plc").trust(plc.thumbprint)


@pytest.fixture
def own(tmp_path):
    certificate, key = self_signed("own", "urn:site:own")
    (tmp_path / "own.der").write_bytes(certificate.public_bytes(Encoding.DER))
    (tmp_path / "own.key").write_bytes(key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()))
    return tmp_path / "own.der", tmp_path / "own.key", thumbprint(certificate)


async def test_trust_is_picked_up_on_the_next_attempt(gateway, plc):
    connector = gateway.open(plc.url, **SECURE)
    [finding] = await connector.inspector.probe([])
    assert f"plantgate trust plc {plc.thumbprint}" in finding.text
    Keystore(gateway.data_dir, "another").trust(plc.thumbprint)
    Keystore(gateway.data_dir, "plc").trust("0" * 40)
    assert "not trusted" in await gateway.refusal(plc.url, **SECURE)
    assert plc.services.most_sessions == 0
    Keystore(gateway.data_dir, "plc").trust(bytes.fromhex(plc.thumbprint).hex(":"))
    async with gateway.running(connector) as link:
        await link.latest("Temp", 180.0)


async def test_a_pin_overrules_trust(gateway, plc, trusted, own, tmp_path):
    assert plc.thumbprint in await gateway.refusal(plc.url, **SECURE, serverCertificate=own[0])
    (tmp_path / "plc.pem").write_bytes(plc.key_pair.certificate.public_bytes(Encoding.PEM))
    async with gateway.connected(plc.url, **SECURE, serverCertificate=tmp_path / "plc.pem") as link:
        await link.latest("Temp", 180.0)


@pytest.mark.parametrize(
    ("offered", "asked", "advice"),
    [("none", "sign-and-encrypt", "does not offer"), ("sign-and-encrypt", "none", "does not accept")],
)
async def test_there_is_no_fallback_between_modes(gateway, plc, trusted, offered, asked, advice):
    plc.profile = Profile(security=offered)
    await plc.restart()
    assert advice in await gateway.refusal(plc.url, security=asked)
    assert plc.sessions == 0


async def test_the_gateways_certificate_is_made_once(gateway, plc, trusted):
    plc.profile = Profile(client_thumbprints=frozenset())
    refusals = [await gateway.refusal(plc.url, **SECURE) for _ in range(2)]
    [seen] = plc.services.clients_seen
    assert all(seen in text and "plantgate.der" in text for text in refusals)
    assert (gateway.data_dir / "opcua" / "plantgate-key.pem").stat().st_mode & 0o077 == 0
    plc.profile = Profile(client_thumbprints=frozenset([seen]))
    async with gateway.connected(plc.url, **SECURE) as link:
        await link.latest("Temp", 180.0)


async def test_the_application_uri_comes_from_the_certificate(gateway, plc, trusted, own):
    settings = SECURE | {"certificate": own[0], "privateKey": own[1]}
    for uri in ({}, {"applicationUri": "urn:site:own"}):
        async with gateway.connected(plc.url, **settings, **uri) as link:
            await link.latest("Temp", 180.0)
    with pytest.raises(ValidationError, match=r"urn:other but the certificate says urn:site:own"):
        gateway.open(plc.url, **settings, applicationUri="urn:other")


async def test_wrong_files_are_named(gateway, plc, trusted, own, tmp_path):
    for certificate, key, complaint in (
        (tmp_path / "absent", own[1], "cannot read"),
        (own[1], own[1], "is not a certificate"),
        (own[0], own[0], "is not a private key"),
    ):
        assert complaint in await gateway.refusal(plc.url, **SECURE, certificate=certificate, privateKey=key)


async def test_a_password_is_not_sent_in_clear(gateway, plc, trusted, monkeypatch):
    monkeypatch.setenv("PLC_PASSWORD", "biscuit")
    plc.profile = Profile(security="none")
    await plc.restart()
    logins = []
    monkeypatch.setattr(plc.services, "decrypt_user_token", lambda *token: logins.append(token))
    assert "not sent" in await gateway.refusal(plc.url, username="gateway", password={"env": "PLC_PASSWORD"})
    assert (logins, plc.sessions) == ([], 0)


async def test_login_by_certificate(gateway, plc, trusted, own):
    plc.profile = Profile(users={}, user_thumbprints=frozenset([own[2]]))
    assert "login was refused" in await gateway.refusal(plc.url, **SECURE)
    async with gateway.connected(plc.url, **SECURE, userCertificate=own[0], userPrivateKey=own[1]) as link:
        await link.latest("Temp", 180.0)
