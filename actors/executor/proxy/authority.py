"""The authority by which the proxy stands in for a host that has a credential. Its key is only ever in memory."""

import os
import ssl
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

_PEM = serialization.Encoding.PEM
_LIFE = timedelta(days=3650)
_SKEW = timedelta(days=1)
_USES = "digital_signature content_commitment key_encipherment data_encipherment key_agreement encipher_only"


class Authority:
    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _named(f"Headrace sandbox proxy {os.urandom(4).hex()}")
        signing = x509.KeyUsage(
            **dict.fromkeys(_USES.split(), False), decipher_only=False, key_cert_sign=True, crl_sign=True
        )
        self.certificate = self._sign(self._name, self._key, x509.BasicConstraints(True, 0), signing)

    def bundle(self) -> bytes:
        """This host's authorities, and this one."""
        paths = ssl.get_default_verify_paths()
        files = [Path(paths.cafile)] if paths.cafile else Path(paths.capath or os.devnull).glob("*.0")
        return b"\n".join([*(file.read_bytes() for file in files), self.certificate])

    def context(self, host: str) -> ssl.SSLContext:
        try:
            name: x509.GeneralName = x509.IPAddress(ip_address(host))
        except ValueError:
            name = x509.DNSName(host)
        key = ec.generate_private_key(ec.SECP256R1())
        purpose = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        certificate = self._sign(_named(host[:64]), key, x509.SubjectAlternativeName([name]), purpose)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        with os.fdopen(os.memfd_create("certificate"), "wb", buffering=0) as file:
            file.write(
                certificate + key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
            )
            context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        return context

    def _sign(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *extensions: x509.ExtensionType) -> bytes:
        now = datetime.now(UTC)
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), x509.random_serial_number(), now - _SKEW, now + _LIFE
        )
        own = x509.SubjectKeyIdentifier.from_public_key(key.public_key())
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        for extension in (*extensions, own, issuer):
            builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints | x509.KeyUsage))
        return builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM)


def _named(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])
