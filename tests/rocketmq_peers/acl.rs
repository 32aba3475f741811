//! Signatures, made by `AclClientRPCHook` and checked by RocketMQ's own verifiers.

use std::sync::Arc;

use ringwire::rocketmq::{AclSigner, AclUser, AclVerifier, Command, RocketMq};
use ringwire::{Runtime, Server};

use crate::java::{self, Java};
use crate::ours::{self, Inbox};
use crate::support::{on_each_backend, serve};
use crate::{FORMATS, MIRROR, awkward, plain, send_message};

pub const USER: &str = "operator";
pub const SECRET: &str = "s3cret-秘密";
pub const ACCOUNT: [(&str, &str); 2] = [("user", USER), ("secret", SECRET)];

#[test]
#[ignore = "needs Java"]
fn we_accept_what_java_signs() {
    on_each_backend(|runtime| {
        let (server, inbox) = guarded_server(runtime);
        let with_token = [ACCOUNT[0], ACCOUNT[1], ("token", "t0ken")];
        for (header, options) in FORMATS
            .into_iter()
            .flat_map(|header| [(header, &ACCOUNT[..]), (header, &with_token[..])])
        {
            let java = Java::client(server.local_addr(), options).writing(header);
            let mut replies = requests().map(|request| java.call(&request)).to_vec();
            // In a binary header, each of these fields comes twice.
            replies.push(java.call_typed(&send_message()));
            for reply in replies {
                assert_eq!(&reply["code"], "0", "{header:?}: {reply:?}");
                let request = inbox.mirrored();
                let user = request.extensions().get::<AclUser>().unwrap();
                assert_eq!(user.access_key(), USER);
                assert_eq!(
                    request.ext_opt("SecurityToken"),
                    options.get(2).map(|token| token.1)
                );
            }
        }
    });
}

#[test]
#[ignore = "needs Java"]
fn we_refuse_java_with_a_wrong_secret_an_unknown_user_or_no_signature() {
    on_each_backend(|runtime| {
        let (server, inbox) = guarded_server(runtime);
        let wrong = [("user", USER), ("secret", "guessed")];
        let unknown = [("user", "stranger"), ("secret", SECRET)];
        for options in [&wrong[..], &unknown, &[]] {
            for header in FORMATS {
                let java = Java::client(server.local_addr(), options).writing(header);
                assert_eq!(&java.call(&plain("let me in"))["code"], "16", "{options:?}");
            }
        }
        assert!(inbox.is_empty());
    });
}

#[test]
#[ignore = "needs Java"]
fn java_accepts_what_we_sign() {
    let (java, address) = Java::server(&ACCOUNT);
    on_each_backend(|runtime| {
        let signer = AclSigner::new(USER, SECRET);
        for signer in [signer.clone(), signer.with_token("t0ken")].map(Arc::new) {
            for header in FORMATS {
                let client = ours::client(runtime, address).hook(signer.clone());
                let client = client
                    .protocol(RocketMq::new().header(header))
                    .build()
                    .unwrap();
                for request in requests() {
                    let reply = client.call(request).wait().unwrap();
                    assert_eq!(reply.code(), 0, "{header:?}: {reply:?}");
                    assert_eq!(&java.received()["ext.AccessKey"], USER);
                }
            }
        }
    });
}

#[test]
#[ignore = "needs Java"]
fn java_refuses_us_with_a_wrong_secret_or_an_unknown_user() {
    let (_java, address) = Java::server(&ACCOUNT);
    let (code, wrong, unknown) = match java::is_5x() {
        true => (16, "check signature failed", "is not found"),
        false => (1, "Check signature failed", "No acl config"),
    };
    on_each_backend(|runtime| {
        for (user, secret, why) in [(USER, "guessed", wrong), ("stranger", SECRET, unknown)] {
            let client =
                ours::client(runtime, address).hook(Arc::new(AclSigner::new(user, secret)));
            let reply = client
                .build()
                .unwrap()
                .call(plain("let me in"))
                .wait()
                .unwrap();
            assert_eq!(reply.code(), code, "{reply:?}");
            assert!(reply.remark().unwrap().contains(why), "{reply:?}");
        }
    });
}

/// The 4.9.8 verifier leaves this field out, although the 4.9.8 client signs it.
#[test]
#[ignore = "needs Java"]
fn our_query_by_unique_key_fares_as_that_of_java_does() {
    let query = plain("query").with_ext("_UNIQUE_KEY_QUERY", true);
    let expected = if java::is_5x() { "0" } else { "1" };
    let (_java, address) = Java::server(&ACCOUNT);
    assert_eq!(
        &Java::client(address, &ACCOUNT).call(&query)["code"],
        expected
    );
    on_each_backend(|runtime| {
        let client = ours::client(runtime, address).hook(Arc::new(AclSigner::new(USER, SECRET)));
        let reply = client.build().unwrap().call(query.clone()).wait().unwrap();
        assert_eq!(reply.code().to_string(), expected);

        let (server, _inbox) = guarded_server(runtime);
        assert_eq!(
            &Java::client(server.local_addr(), &ACCOUNT).call(&query)["code"],
            "0"
        );
    });
}

pub fn guarded_server(runtime: &Runtime) -> (Server, Inbox) {
    let verifier = AclVerifier::new(|user| (user == USER).then(|| SECRET.into()));
    let (router, inbox) = ours::router();
    (serve(runtime, router.hook(Arc::new(verifier))), inbox)
}

/// Requests that signers could disagree about.
fn requests() -> [Command; 5] {
    [
        Command::new(MIRROR),
        awkward(),
        send_message(),
        plain("empty field").with_ext("topic", ""),
        // By UTF-16 unit, the rocket comes first. By UTF-8 byte it comes last.
        plain("order")
            .with_ext("\u{ffff}", 1)
            .with_ext("🚀", 2)
            .with_ext("Z", 3),
    ]
}
