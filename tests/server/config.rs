//! Settings files.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ringwire::config::Config;
use ringwire::rocketmq::{AclSigner, AclVerifier, Command, Header, RocketMq, Router};
use ringwire::tls::{ClientAuth, Pem, TlsMode};
use ringwire::{Backend, Backoff, Dispatch, Server, testing};

use crate::kit::{assert_contains, simulated};
use crate::support::echo_router;

const IDENTITY: &str = "tls.server.certPath=s.pem\ntls.server.keyPath=s.key\n";

#[test]
fn toml_sets_what_it_names_and_survives_a_round_trip() {
    let config = Config::load(fixture("ringwire.toml")).unwrap();
    assert_eq!(config.listen.as_deref(), Some("0.0.0.0:10911"));
    assert_eq!(config.runtime.backend, Backend::Epoll);
    assert_eq!(config.runtime.workers.max_wait, Duration::from_millis(200));
    assert_eq!(
        (config.server.memory_budget, config.server.backlog),
        (512 << 20, 4096)
    );
    assert_eq!(config.server.dispatch, Some(Dispatch::Message));
    assert_eq!(
        config.client.backoff,
        Backoff::Exponential(Duration::from_millis(50))
    );
    assert_eq!(
        config.rocketmq,
        RocketMq::new().max_frame(4 << 20).header(Header::Binary)
    );
    assert_eq!(
        shown(&load("again.toml", shown(&config)).unwrap()),
        shown(&config)
    );
}

#[test]
fn a_brokers_files_map_onto_our_settings() {
    let config = Config::load_all(["broker.conf", "tls.properties"].map(fixture)).unwrap();
    let expected = r#"
        listen = "127.0.0.1:10921"
        runtime = { cores = 6, workers = { threads = 12 } }
        [server]
        backlog = 2048
        grace = "45s"
        calls = { max_oneway = 256, max_calls = 64 }
        connection = { idle_timeout = "90s", send_buffer = "128KiB", receive_buffer = "64KiB", high_watermark = "4MiB", low_watermark = "2MiB" }
        [server.tls]
        mode = "enforcing"
        cert = "/etc/rocketmq/server.pem"
        key = "/etc/rocketmq/server.key"
        client_ca = "/etc/rocketmq/clients.pem"
        client_auth = "required"
        [client]
        connect_timeout = "1500ms"
        calls = { max_oneway = 1000, max_calls = 2000 }
        connection = { idle_timeout = "1m", send_buffer = "32KiB", receive_buffer = "16KiB", high_watermark = "4MiB", low_watermark = "2MiB" }
        tls = { cert = "/etc/rocketmq/client.pem", key = "/etc/rocketmq/client.key", ca = "/etc/rocketmq/ca.pem" }
    "#;
    assert_eq!(shown(&config), shown(&load("same.toml", expected).unwrap()));
    assert_eq!(config.warnings.len(), 1);
    assert_contains(
        &config.warnings[0],
        &["broker.conf:10: serverWorkerThreads: has no effect"],
    );
}

#[test]
fn rocketmqs_files_are_laid_over_toml_and_can_name_the_tls_file() {
    let folder = tempfile::tempdir().unwrap();
    let broker = folder.path().join("broker.conf");
    let tls = fixture("tls.properties");
    let text = format!(
        "bindAddress=::1\nenableShutdownGracefully=false\ntls.config.file={}",
        tls.display()
    );
    std::fs::write(&broker, text).unwrap();
    let config = Config::load_all([broker, fixture("ringwire.toml")]).unwrap();
    assert_eq!(
        (config.listen.as_deref(), config.runtime.cores),
        (Some("[::1]:10911"), 4)
    );
    assert_eq!(config.server.grace, Duration::ZERO);
    assert_eq!(
        config.server.tls.cert,
        Some("/etc/rocketmq/server.pem".into())
    );
}

#[test]
fn a_brokers_own_address_is_advertised_with_the_bound_port() {
    for (host, advertised) in [
        ("10.0.0.7", Some("10.0.0.7")),
        ("fd00::7", Some("[fd00::7]")),
        ("broker-a.test", Some("broker-a.test")),
        ("${HOST_IP}", None),
    ] {
        let config = load("broker.conf", format!("brokerIP1={host}")).unwrap();
        assert_eq!(config.warnings.len(), usize::from(advertised.is_none()));
        testing::simulate(1, async |world| {
            let server = Server::builder().configure(|it| *it = config.server);
            let server = simulated(&world, server.router(echo_router()));
            let bound = server.local_addr();
            let expected = advertised.map(|host| format!("{host}:{}", bound.port()));
            assert_eq!(
                server.advertised_addr(),
                expected.unwrap_or(bound.to_string())
            );
        });
    }
}

#[test]
fn files_as_people_save_them_give_the_same_settings() {
    let clean = "listenPort=1\nuseTLS=true\ntls.client.trustCertPath=/证书/ca.pem\n";
    let expected = load("a.conf", clean).unwrap();
    assert_eq!(
        expected.client.tls.as_ref().unwrap().ca,
        Some("/证书/ca.pem".into())
    );
    let utf16 = format!("\u{feff}{clean}");
    for saved in [
        format!("\u{feff}{}", clean.replace('\n', " \t\r\n")).into_bytes(),
        clean.replace('=', " : ").into(),
        clean.replace('=', "\u{a0}=\u{a0}").into(),
        clean.replace('\n', "\n\u{a0} ").into(),
        clean.replace('\n', "\n\u{3000} \u{feff} ").into(),
        clean.replace("useTLS=true", "-DUSETLS=True").into(),
        utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        [b"# \xb6\xcb\xbf\xda\n", clean.as_bytes()].concat(),
        format!("# from C:\\users\\me\n{clean}").into(),
        format!("{clean}集群=甲\nbrokerName名=甲\n").into(),
    ] {
        assert_eq!(shown(&load("b.CONF", saved).unwrap()), shown(&expected));
    }
}

#[test]
fn a_file_in_the_other_format_than_its_name_says_is_refused() {
    for line in [
        "server.require_authentication = true",
        "server.tls = { cert = 'a', key = 'b' }",
    ] {
        assert_contains(
            load("a.conf", line).unwrap_err(),
            &["a.conf:1", "looks like TOML"],
        );
    }
    assert_contains(
        load("a.conf.bak", "brokerName=a").unwrap_err(),
        &["read as TOML"],
    );
    let others = load(
        "a.conf",
        "-DServer.tls.mode=enforcing\nlisten='a:1'\naclEnabled=true",
    )
    .unwrap();
    assert_contains(
        others.warnings.concat(),
        &[
            "a.conf:3: aclEnabled",
            "is aclEnable",
            "a.conf:1: Server.tls.mode: has no effect",
            "a.conf:2: listen",
        ],
    );
}

#[test]
fn a_bad_toml_value_or_key_is_refused_with_file_key_and_reason() {
    for (text, parts) in [
        (
            "\n[server]\nbacklogg = 1",
            ["a.toml:3", "unknown field `backlogg`", "in `server`"],
        ),
        (
            "[server]\ngrace = 30",
            ["a.toml:2", "expected a duration", "server.grace"],
        ),
        (
            "[server]\nmemory_budget = 'lots'",
            ["a.toml:2", "lots", "server.memory_budget"],
        ),
        (
            "[runtime.workers]\nthreads = 0",
            ["a.toml", "threads must be above zero", "runtime.workers"],
        ),
        (
            "client.connection.low_watermark = '2MiB'",
            ["a.toml", "low_watermark must", "client.connection"],
        ),
        (
            "rocketmq.max_frame = 0",
            ["a.toml", "max_frame must be above zero", "`rocketmq`"],
        ),
        (
            "dubbo.max_frame = '0B'",
            ["a.toml", "max_frame must be above zero", "`dubbo`"],
        ),
        (
            "server.trusted_proxies = ['lb']",
            ["a.toml", "trusted_proxies", "\"lb\""],
        ),
        (
            "server.tls.mode = 'enforcing'",
            ["a.toml", "cert and its key", "server.tls"],
        ),
        (
            "client.tls.cert = 'c.pem'",
            ["a.toml", "needs its key", "client.tls"],
        ),
        (
            "listen =\u{a0}'a:1'",
            ["a.toml:1", "not ASCII", "no-break space"],
        ),
        ("listen = '10911'", ["a.toml", "listen", "host:port"]),
        (
            "\"a\\u001b\" = 1",
            ["a.toml:1", "unknown field", "a\\u{1b}"],
        ),
    ] {
        assert_contains(load("a.toml", text).unwrap_err(), &parts);
    }
    assert_contains(
        Config::load(fixture("absent.toml")).unwrap_err(),
        &["absent.toml", "No such file"],
    );
}

#[test]
fn a_frame_limit_of_zero_keeps_a_server_or_client_from_starting() {
    let router = ringwire::Router::new().protocol(RocketMq::new().max_frame(0));
    let server = ringwire::Server::builder()
        .router(router)
        .bind("127.0.0.1:0");
    let client = ringwire::Client::builder().protocol(ringwire::dubbo::Dubbo::new().max_frame(0));
    assert_eq!(
        [server.unwrap_err(), client.build().unwrap_err()].map(|error| error.to_string()),
        ["rocketmq", "dubbo"]
            .map(|name| format!("max_frame must be above zero, in the {name} settings")),
    );
}

#[test]
fn a_bad_property_is_refused_with_file_key_and_reason() {
    for (text, place, reason) in [
        ("a=b\nlistenPort=70000", "2: listenPort", "a port"),
        ("listenPort=1 # ours", "1: listenPort", "a line of its own"),
        ("bindAddress=a b", "1: bindAddress", "IP address"),
        (
            "serverSocketBacklog=0",
            "1: serverSocketBacklog",
            "above zero",
        ),
        (
            "connectTimeoutMillis=-1",
            "1: connectTimeoutMillis",
            "whole number",
        ),
        (
            "writeBufferHighWaterMark=1\nwriteBufferLowWaterMark=2",
            "2: writeBufferLowWaterMark",
            "not be above",
        ),
        (
            "com.rocketmq.remoting.frameMaxLength=0",
            "1: com.rocketmq.remoting.frameMaxLength",
            "above zero",
        ),
        ("useTLS=yes", "1: useTLS", "true or false"),
        ("useTLS＝true", "1: useTLS", "a plain ="),
        ("tls.server.mode=enforce", "1: tls.server.mode", "enforcing"),
        (
            "tls.server.mode=enforcing",
            "1: tls.server.mode",
            "needs tls.server.certPath",
        ),
        (
            "tls.server.certPath=a",
            "1: tls.server.certPath",
            "needs tls.server.keyPath",
        ),
        (
            "tls.server.need.client.auth=required",
            "1: tls.server.need.client.auth",
            "or require,",
        ),
        (
            "tls.server.need.client.auth=require",
            "1: tls.server.need.client.auth",
            "trustCertPath",
        ),
        (
            "tls.client.trustCertPath=\"ca.pem\"",
            "1: tls.client.trustCertPath",
            "quotes",
        ),
        (
            "tls.client.trustCertPath=C:\\tls\\ca.pem",
            "1: tls.client.trustCertPath",
            "backslash",
        ),
        ("[server]\nbacklog = 1", "1", "TOML"),
    ] {
        assert_contains(
            load("a.conf", text).unwrap_err(),
            &[&format!("a.conf:{place}"), reason],
        );
    }
}

#[test]
fn keys_that_would_weaken_tls_are_reported_and_not_followed() {
    let lax = "tls.test.mode.enable=true
        tls.server.need.client.auth=REQUIRE
        tls.server.authClient=false
        tls.server.trustCertPath=ca.pem
        tls.server.keyPassword=hunter2
        tls.enable=true
        tls.client.authServer=false
        tls.server.autClient=true
        aclEnable=true";
    let config = load("tls.properties", format!("{IDENTITY}{lax}")).unwrap();
    let tls = &config.server.tls;
    assert_eq!(
        (tls.mode, tls.client_auth),
        (None, Some(ClientAuth::Required))
    );
    assert_eq!(tls.client_ca, Some(Pem::from("ca.pem")));
    assert!(!config.client.tls.unwrap().dangerously_skip_verification);
    let warnings = config.warnings.join("\n");
    assert_contains(
        &warnings,
        &[
            "tls.test.mode.enable: has no effect",
            "tls.server.authClient: client certificates are verified",
            "tls.server.certPath: plain connections will be refused",
            "tls.client.authServer: the server's certificate and name are verified",
            "tls.server.autClient: has no effect",
            "aclEnable: accounts and permissions come from",
        ],
    );
    assert!(!warnings.contains("hunter2"));
}

#[test]
fn clients_use_tls_wherever_a_file_implies_it_unless_it_says_no() {
    let enforcing = format!("{IDENTITY}tls.server.mode=ENFORCING\n");
    for (text, on) in [
        (enforcing.clone(), true),
        (format!("{enforcing}useTLS=false"), false),
        (format!("{IDENTITY}tls.server.mode=permissive"), false),
        ("tls.client.trustCertPath=ca.pem".into(), true),
    ] {
        assert_eq!(
            load("a.conf", &text).unwrap().client.tls.is_some(),
            on,
            "{text}"
        );
    }
    assert_eq!(
        load("a.conf", enforcing).unwrap().server.tls.mode,
        Some(TlsMode::Enforcing)
    );
}

#[test]
fn a_key_that_is_set_twice_is_reported() {
    let config = load("a.conf", "listenPort=1\nlistenPort=2").unwrap();
    assert_eq!(config.listen.as_deref(), Some("0.0.0.0:2"));
    assert_contains(
        &config.warnings[0],
        &["a.conf:1: listenPort: overridden by", "a.conf:2"],
    );
}

#[test]
fn a_key_that_is_hidden_in_another_value_is_refused() {
    for (text, parts) in [
        (
            "a=b\nstorePathRootDir=D:\\store\\\ntls.config.file=tls.properties",
            ["a.conf:2", "line 3, which sets tls.config.file"],
        ),
        (
            "a=D:\\\r\n  ACLENABLE : true\r\n",
            ["a.conf:1", "line 2, which sets aclEnable"],
        ),
        (
            "a=b;\\\rc;\\\r-DuseTLS true",
            ["a.conf:2", "line 3, which sets useTLS"],
        ),
        (
            "tls.server.keyPath=D:\\keys\\\nsecretKey=sesame",
            ["a.conf:1", "makes line 2 part of this value"],
        ),
        (
            "brokerName=aaclEnable = true",
            ["a.conf:1", "aclEnable is part of"],
        ),
        (
            "-Da=b -Dtls.server.mode=enforcing",
            ["a.conf:1", "tls.server.mode is part of"],
        ),
    ] {
        assert_contains(load("a.conf", text).unwrap_err(), &parts);
    }
    for before in [
        "storePathRootDir=D:\\\\store\\\\",
        "namesrvAddr=a:1;\\\n  tls.example.com:9876",
        "# D:\\store\\",
        "! C:\\users\\",
        "a=b # was listenPort=2",
    ] {
        let config = load("a.conf", format!("{before}\nlistenPort=1")).unwrap();
        assert_eq!(config.listen.as_deref(), Some("0.0.0.0:1"), "{before}");
    }
}

#[test]
fn a_line_that_was_meant_to_guard_the_server_is_not_passed_over() {
    for (text, part) in [
        ("aclEnable\u{a0}true", "aclEnable needs a plain ="),
        ("{\"aclEnable\": true}", "aclEnable needs a plain ="),
        ("--aclEnable=true", "aclEnable needs a plain ="),
        ("'-Dtls.server.mode=enforcing'", "tls.server.mode needs"),
        ("tls.server.cert=a\ntls.server.key=b", "tls.server.certPath"),
        (include_str!("../fixtures/tls/ec.pem"), "this is PEM"),
    ] {
        assert_contains(load("a.conf", text).unwrap_err(), &["a.conf:1", part]);
    }
    let gbk_space = load("a.conf", b"a=b\n\xa1\xa1 aclEnable=true").unwrap_err();
    assert_contains(gbk_space, &["a.conf:2", "before aclEnable is not UTF-8"]);
    for text in [
        ";aclEnable=true\n//aclEnable=true\naclEnable_old=true",
        "tls.server.cert=a\ntls.server.mode=disabled",
    ] {
        assert!(!load("a.conf", text).unwrap().server.require_authentication);
    }
}

#[test]
fn every_key_counts_in_a_file_that_another_names() {
    let folder = tempfile::tempdir().unwrap();
    let [first, second, third] = ["a.conf", "b", "c"].map(|name| folder.path().join(name));
    for (path, next, rest) in [
        (&first, &second, ""),
        (&second, &third, "aclEnable=true"),
        (
            &third,
            &second,
            "tls.server.certPath=a\ntls.server.keyPath=b",
        ),
    ] {
        std::fs::write(path, format!("tls.config.file={}\n{rest}", next.display())).unwrap();
    }
    let server = Config::load(first).unwrap().server;
    assert!(server.require_authentication);
    assert_eq!(server.tls.cert, Some("a".into()));
}

#[test]
fn a_file_that_turns_on_acl_starts_only_a_guarded_server() {
    let verifier = Arc::new(AclVerifier::new(|_| None));
    let open = Router::new();
    let guarded = (open.clone().hook(verifier)).route(1, async |_| Ok(Command::new(0)));
    let signing = Router::new().hook(Arc::new(AclSigner::new("a", "b")));
    let server = |text: &str, router: &Router| {
        let settings = load("broker.conf", text).unwrap().server;
        let server = Server::builder().router(router.clone());
        server.configure(|it| *it = settings)
    };
    let any = "127.0.0.1:0";
    for key in ["aclEnable", "authenticationEnabled", "authorizationEnabled"] {
        let on = format!("{key}=true");
        for router in [&open, &signing] {
            let error = server(&on, router).bind(any).unwrap_err();
            assert_contains(error, &[key, "rocketmq router", "AclVerifier"]);
        }
        let both = server(&on, &guarded).router(ringwire::dubbo::Router::new());
        assert_contains(both.bind(any).unwrap_err(), &["dubbo router"]);

        let overridden = server(&on, &open).configure(|it| it.require_authentication = false);
        for allowed in [
            server(&on, &guarded),
            server(&format!("{key}=false"), &open),
            overridden,
        ] {
            drop(allowed.bind(any).unwrap());
        }
    }
}

#[test]
fn a_keys_password_comes_from_either_kind_of_file() {
    let [cert, key] = ["ec.pem", "ec-rc4.key"].map(|name| fixture(&format!("../tls/{name}")));
    let properties = ["server", "client"].map(|side| {
        let (cert, key) = (cert.display(), key.display());
        format!("tls.{side}.certPath={cert}\ntls.{side}.keyPath={key}\ntls.{side}.keyPassword=密码-test\n")
    });
    let toml = ["server", "client"].map(|side| {
        format!("[{side}.tls]\ncert = {cert:?}\nkey = {key:?}\nkey_password = '密码-test'\n")
    });
    for (name, text) in [("tls.properties", properties), ("a.toml", toml)] {
        let Config {
            mut server, client, ..
        } = load(name, text.concat()).unwrap();
        let mut client = client.tls.unwrap();
        (server.tls.client_ca, client.ca) = (Some((&cert).into()), Some((&cert).into()));
        crate::support::on_each_backend(|runtime| {
            let server = crate::tls::serve(runtime, server.tls.clone());
            crate::tls::call(&server, Some(client.clone())).unwrap();
        });
    }
}

fn fixture(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "tests/fixtures/config", name]
        .iter()
        .collect()
}

pub fn load(name: &str, content: impl AsRef<[u8]>) -> Result<Config, ringwire::Error> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), content).unwrap();
    Config::load(folder.path().join(name))
}

fn shown(config: &Config) -> String {
    toml::to_string(config).unwrap()
}
