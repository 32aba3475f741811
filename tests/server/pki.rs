//! Certificates made on the spot, and a TLS peer that is not ours.

use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use ringwire::tls::{ClientTls, Pem, ServerTls};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{CertificateDer, PrivateKeyDer};

use crate::support::Raw;

pub type TlsStream = StreamOwned<ClientConnection, TcpStream>;

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

pub struct Identity {
    pub cert: String,
    pub key: String,
    pub der: Vec<u8>,
}

impl Authority {
    pub fn new(name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> Pem {
        Pem::Text(self.text())
    }

    pub fn text(&self) -> String {
        self.0.pem()
    }

    pub fn issue(&self, name: &str) -> Identity {
        self.sign(CertificateParams::new([name.to_owned()]).unwrap())
    }

    pub fn sign(&self, params: CertificateParams) -> Identity {
        let key = KeyPair::generate().unwrap();
        let cert = params.signed_by(&key, &self.0).unwrap();
        Identity {
            cert: cert.pem(),
            key: key.serialize_pem(),
            der: cert.der().to_vec(),
        }
    }

    pub fn server_tls(&self) -> ServerTls {
        self.issue("127.0.0.1").server_tls()
    }

    /// A client that trusts this authority.
    pub fn client_tls(&self, identity: Option<&Identity>) -> ClientTls {
        let mut tls = ClientTls::default();
        tls.ca = Some(self.pem());
        tls.cert = identity.map(|identity| Pem::Text(identity.cert.clone()));
        tls.key = identity.map(|identity| Pem::Text(identity.key.clone()));
        tls
    }

    pub fn session(&self) -> ClientConnection {
        self.session_as(None)
    }

    pub fn session_as(&self, identity: Option<&Identity>) -> ClientConnection {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let mut config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(roots)
            .with_no_client_auth();
        if let Some(identity) = identity {
            config.client_auth_cert_resolver = identity.unchecked();
        }
        ClientConnection::new(config.into(), "127.0.0.1".try_into().unwrap()).unwrap()
    }

    pub fn connect(&self, address: SocketAddr) -> Raw<TlsStream> {
        Raw(StreamOwned::new(self.session(), Raw::connect(address).0))
    }
}

impl Identity {
    /// As older OpenSSL commands make them.
    pub fn x509_v1() -> Self {
        let cert = include_str!("../fixtures/tls/rsa-v1.pem");
        Self {
            cert: cert.into(),
            key: include_str!("../fixtures/tls/rsa-pkcs8.key").into(),
            der: CertificateDer::from_pem_slice(cert.as_bytes())
                .unwrap()
                .to_vec(),
        }
    }

    /// For a peer that presents it without looking at it.
    pub fn unchecked(&self) -> Arc<SingleCertAndKey> {
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes()).unwrap();
        let key = rustls::crypto::aws_lc_rs::sign::any_supported_type(&key).unwrap();
        Arc::new(CertifiedKey::new(vec![self.der.clone().into()], key).into())
    }

    pub fn server_tls(&self) -> ServerTls {
        let mut tls = ServerTls::default();
        tls.cert = Some(Pem::Text(self.cert.clone()));
        tls.key = Some(Pem::Text(self.key.clone()));
        tls
    }
}
