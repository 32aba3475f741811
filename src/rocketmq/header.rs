//! What the two header formats have in common.

use serde::{Deserialize, Serialize};

/// The format of a frame's header. Each frame names its own, and every peer reads both.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
// As one byte, it would be written alone and read back with its padding, which stalls the processor.
#[repr(u32)]
pub enum Header {
    /// What stock clients send.
    #[default]
    Json = 0,
    /// Shorter and quicker. RocketMQ calls this format `ROCKETMQ`.
    Binary = 1,
}

/// The language that a peer says it is written in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Language {
    /// Java, which a header that names no language also stands for.
    #[default]
    Java,
    /// C++.
    Cpp,
    /// .NET.
    DotNet,
    /// Python.
    Python,
    /// Delphi.
    Delphi,
    /// Erlang.
    Erlang,
    /// Ruby.
    Ruby,
    /// `OTHER`, and any name or number that is not listed here.
    Other,
    /// An HTTP gateway.
    Http,
    /// Go.
    Go,
    /// PHP.
    Php,
    /// An OpenMessaging client.
    Oms,
    /// Rust, which is what we announce. Java before 4.9.4 reads it as null and carries on.
    Rust,
    /// Node.js.
    NodeJs,
}

impl Language {
    #[inline]
    pub(super) fn name(self) -> &'static str {
        LANGUAGES[self as usize].1
    }

    #[inline]
    pub(super) fn from_number(number: usize) -> Self {
        LANGUAGES.get(number).map_or(Self::Other, |entry| entry.0)
    }

    #[inline]
    pub(super) fn from_name(name: &[u8]) -> Self {
        LANGUAGES
            .iter()
            .find(|entry| entry.1.as_bytes() == name)
            .map_or(Self::Other, |entry| entry.0)
    }
}

/// The numbers that every header holds.
#[derive(Clone, Copy, Default)]
pub(super) struct Numbers {
    pub(super) code: i32,
    pub(super) version: i32,
    pub(super) opaque: i32,
    pub(super) flag: i32,
}

/// A header that has been checked from end to end.
#[derive(Clone, Copy, Default)]
pub(super) struct Parsed {
    pub(super) numbers: Numbers,
    pub(super) language: Language,
    pub(super) layout: Layout,
    /// How many ext fields there are, with every repetition of a key.
    pub(super) field_count: usize,
}

/// Where a header's text starts, as offsets into the frame. Zero means that there is none.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Layout {
    pub(super) remark_at: u32,
    pub(super) ext_at: u32,
}

impl Layout {
    pub(super) const EMPTY: Self = Self {
        remark_at: 0,
        ext_at: 0,
    };
}

/// The bytes ahead of the header: the frame's length, the header's format and its length.
pub(super) const PREFIX: usize = 8;

/// In the order of their numbers on the wire.
const LANGUAGES: [(Language, &str); 14] = [
    (Language::Java, "JAVA"),
    (Language::Cpp, "CPP"),
    (Language::DotNet, "DOTNET"),
    (Language::Python, "PYTHON"),
    (Language::Delphi, "DELPHI"),
    (Language::Erlang, "ERLANG"),
    (Language::Ruby, "RUBY"),
    (Language::Other, "OTHER"),
    (Language::Http, "HTTP"),
    (Language::Go, "GO"),
    (Language::Php, "PHP"),
    (Language::Oms, "OMS"),
    (Language::Rust, "RUST"),
    (Language::NodeJs, "NODE_JS"),
];
