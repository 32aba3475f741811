//! Settings from files: our own TOML, or RocketMQ's `broker.conf` and `tls.properties`.
//!
//! ```
//! use ringwire::config::Config;
//! use ringwire::rocketmq::Router;
//! use ringwire::{Runtime, Server};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let directory = tempfile::tempdir()?;
//! let path = directory.path().join("broker.conf");
//! std::fs::write(&path, "bindAddress=127.0.0.1\nlistenPort=0\nserverSelectorThreads=1")?;
//!
//! let config = Config::load(path)?;
//! let server = Server::builder()
//!     .runtime(&Runtime::new(config.runtime)?)
//!     .configure(|settings| *settings = config.server)
//!     .router(Router::new().protocol(config.rocketmq))
//!     .bind(config.listen.as_deref().unwrap_or("0.0.0.0:10911"))?
//!     .start()?;
//! assert_eq!(server.runtime().cores(), 1);
//! # Ok(()) }
//! ```

mod properties;
mod rocketmq;
mod tls;

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use serde::{Deserialize, Serialize};

use self::properties::Properties;
use crate::dubbo::Dubbo;
use crate::log::{Escaped, Redacted, is_key_material};
use crate::rocketmq::RocketMq;
use crate::server::is_host_and_port;
use crate::{ClientSettings, Error, Protocol, RuntimeSettings, ServerSettings};

/// All settings. This type and each of its parts can also be embedded in an application's own file.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Config {
    /// The `host:port` to listen on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub listen: Option<String>,
    /// The cores and the public worker pool.
    pub runtime: RuntimeSettings,
    /// Servers.
    pub server: ServerSettings,
    /// Clients.
    pub client: ClientSettings,
    /// RocketMQ's wire format.
    pub rocketmq: RocketMq,
    /// Dubbo's wire format.
    pub dubbo: Dubbo,
    /// What RocketMQ's files asked for that has no effect here, or a stricter one, each with its
    /// file, line and key. Loading also logs these.
    #[serde(skip)]
    pub warnings: Vec<String>,
}

impl Config {
    /// Reads a file: one of RocketMQ's if its name ends in `.conf` or `.properties`, or else TOML.
    ///
    /// An error names the file, the key and the reason. Certificates are not opened until a server
    /// or client starts.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::load_all([path])
    }

    /// Reads at most one TOML file, and lays RocketMQ's files over it. Among those, the last one to
    /// set a key wins.
    pub fn load_all(paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Result<Self, Error> {
        let (mut toml, mut properties) = (None, Properties::new(rocketmq::keys().chain(tls::KEYS)));
        for path in paths {
            let path = path.as_ref();
            if ends_in(path, "conf") || ends_in(path, "properties") {
                properties.read(path)?;
            } else if toml.replace(Self::read_toml(path)?).is_some() {
                return Err(refuse(path.display(), "only one TOML file can be given"));
            }
        }
        let mut config = toml.unwrap_or_default();
        tls::read_named_files(&mut properties)?;
        rocketmq::apply(&mut properties, &mut config)?;
        tls::apply(&mut properties, &mut config)?;
        // An application may have such keys of its own.
        let is_like_ours = |key: &str| {
            matches!(
                key.split('.').next(),
                Some("listen" | "runtime" | "server" | "client")
            )
        };
        properties.warn_of_rest(
            is_like_ours,
            "has no effect on ringwire, whose own settings need a TOML file",
        );
        config.warnings = properties.into_warnings();
        for warning in &config.warnings {
            tracing::warn!("{warning}");
        }
        Ok(config)
    }

    fn read_toml(path: &Path) -> Result<Self, Error> {
        let text = read_text(path)?;
        let config: Self = toml::from_str(&text).map_err(|mut error| {
            let span = error.span().unwrap_or_default();
            let line = memchr::memchr_iter(b'\n', &text.as_bytes()[..span.start]).count() + 1;
            // Without its input, the error names the key instead of quoting the line.
            error.set_input(None);
            let mut reason = error.to_string().trim_end().replace("\nin `", ", in `");
            // It still quotes a value of the wrong type, which is harmless only if that is one word.
            let value = text.get(span).unwrap_or_default().trim_matches(['"', '\'']);
            let is_table = value.starts_with(['[', '{']);
            if !is_table
                && (is_key_material(value) || value.len() > 1 && value.contains(['@', '?', '=']))
            {
                reason = reason.replace(error.message(), "this value does not belong here");
            }
            let is_odd_space = |c: char| !c.is_ascii() && c.is_whitespace();
            if text
                .lines()
                .nth(line - 1)
                .is_some_and(|it| it.contains(is_odd_space))
            {
                reason += "; the line has a space that is not ASCII, such as a no-break space";
            }
            if !ends_in(path, "toml") {
                reason += "; the file is read as TOML, since its name ends in neither .conf nor .properties";
            }
            refuse(format_args!("{}:{line}", path.display()), reason)
        })?;
        config.check().map_err(|why| refuse(path.display(), why))?;
        Ok(config)
    }

    /// The checks that starting a runtime, a server and a client would make.
    fn check(&self) -> Result<(), String> {
        let (server, client) = (&self.server, &self.client);
        if let Some(listen) = self.listen.as_ref().filter(|it| !is_host_and_port(it)) {
            return Err(format!(
                "listen must be host:port, not {}",
                Redacted(listen)
            ));
        }
        let client_tls = client.tls.as_ref().map_or(Ok(()), |tls| tls.check());
        let tables = [
            ("runtime", self.runtime.check()),
            ("runtime.workers", self.runtime.workers.check()),
            ("server", server.check()),
            ("server.connection", server.connection.check()),
            ("server.calls", server.calls.check()),
            ("server.tls", server.tls.check()),
            ("client", client.check()),
            ("client.connection", client.connection.check()),
            ("client.calls", client.calls.check()),
            ("client.tls", client_tls),
            ("rocketmq", self.rocketmq.check().map_err(Error::Config)),
            ("dubbo", self.dubbo.check().map_err(Error::Config)),
        ];
        tables
            .into_iter()
            .try_for_each(|(table, check)| check.map_err(|why| format!("{why}, in `{table}`")))
    }
}

fn ends_in(path: &Path, extension: &str) -> bool {
    (path.extension()).is_some_and(|it| it.eq_ignore_ascii_case(extension))
}

/// UTF-8, or what a byte order mark says. Other bytes, as in a comment saved in GBK, become U+FFFD.
fn read_text(path: &Path) -> Result<String, Error> {
    let name = path.to_string_lossy();
    Error::unless(
        !is_key_material(&name) && !name.contains('\n'),
        "expected the path of a settings file, not its content",
    )?;
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut bytes))
        .map_err(|error| refuse(path.display(), error))?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    if bytes.len() as u64 > MAX_FILE || text.contains('\0') {
        return Err(refuse(path.display(), "not UTF-8 text of at most 1 MiB"));
    }
    Ok(text.into_owned())
}

fn refuse(place: impl Display, reason: impl Display) -> Error {
    Error::Config(Escaped(format_args!("{place}: {reason}")).to_string())
}

const MAX_FILE: u64 = 1 << 20;
