//! What an endpoint answers, and how its handlers change.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ringwire::dubbo::Exception;
use ringwire::java::{List, Object, Value};
use ringwire::otter::{Carrier, ErrorKind, Event, Handlers, Heart};
use ringwire::testing::World;
use ringwire::{Pool, PoolError, PoolSettings};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::events::{FindNode, FindTask, call_everything, find_node, manager};
use crate::sim::{A, WHO, WHO_AGAIN, Who, client, named, secs, serve};

on_each_carrier!(
    each_outcome_is_told_apart,
    handlers_change_while_the_server_runs,
    the_default_handler_gets_all_but_the_heart_event,
    a_failure_carries_its_cause,
    a_pool_that_refuses_makes_the_server_busy,
    a_pool_that_refuses_fails_an_event_that_must_not_run_twice,
    an_event_keeps_its_superclass_and_its_own_type_field,
    values_that_do_not_fit_fail_on_the_callers_side,
    an_event_s_shared_lists_are_bounded_and_charged_and_failures_are_counted,
);

async fn each_outcome_is_told_apart<P: Carrier>(world: World) {
    let _server = serve::<P>(&world, A, &manager());
    call_everything(&client::<P>(&world, A), "java.lang.RuntimeException").await;
}

async fn handlers_change_while_the_server_runs<P: Carrier>(world: World) {
    let handlers = Handlers::new();
    let _server = serve::<P>(&world, A, &handlers);
    let client = client::<P>(&world, A);
    let ask = async || client.call(&WHO).await.unwrap_or_else(|e| e.to_string());

    assert_eq!(ask().await, "no handler for the event who");
    assert!(!handlers.insert(async |_: Who<false>| Ok("first".into())));
    assert_eq!(ask().await, "first");
    assert!(handlers.insert(async |_: Who<false>| Ok("second".into())));
    assert_eq!(ask().await, "second");
    assert!(handlers.remove::<Who<false>>());
    assert!(!handlers.remove::<Who<false>>());
    assert_eq!(ask().await, "no handler for the event who");
}

async fn the_default_handler_gets_all_but_the_heart_event<P: Carrier>(world: World) {
    let handlers = named("own");
    assert!(
        !handlers.insert_fallback(async |name: String, event: Value| {
            let seen = [name, format!("{:?}", event.get("nid").unwrap())];
            Ok(ringwire::java::to_value(&seen)?)
        })
    );
    let _server = serve::<P>(&world, A, &handlers);
    let (client, task) = (client::<P>(&world, A), FindTask { nid: Some(3) });

    assert_eq!(client.call(&task).await.unwrap(), [FindTask::NAME, "3L"]);
    assert_eq!(client.call(&WHO).await.unwrap(), "own");
    let heart = Heart::default();
    assert_eq!(client.call(&heart).await.unwrap(), heart);
    assert!(handlers.remove_fallback());
    let error = client.call(&task).await.unwrap_err();
    assert!(matches!(error.kind(), ErrorKind::NoHandler(_)), "{error}");
}

async fn a_failure_carries_its_cause<P: Carrier>(world: World) {
    let handlers = Handlers::new().with(async |event: FindNode| match event.nid {
        Some(0) => Err(Exception::new("a.Gone#1", "gone").into()),
        Some(1) => Err("eventType_no_action:\n".into()),
        _ => panic!("oh"),
    });
    let _server = serve::<P>(&world, A, &handlers);
    let client = client::<P>(&world, A);
    let causes = [
        "a.Gone: gone",
        r"java.lang.RuntimeException: eventType_no_action:\n",
        "java.lang.RuntimeException: it panicked: oh",
    ];
    for (id, cause) in (0..).zip(causes) {
        let error = client.call(&find_node(id)).await.unwrap_err();
        assert_eq!(error.to_string(), format!("the handler failed: {cause}"));
    }
}

async fn a_pool_that_refuses_makes_the_server_busy<P: Carrier>(world: World) {
    let pool = Pool::new("stopped", PoolSettings::fixed(1)).unwrap();
    pool.shutdown();
    let handlers =
        Handlers::new().with(async move |_: Who<true>| Ok(pool.run(String::new).await?));
    let _server = serve::<P>(&world, A, &handlers);
    let error = client::<P>(&world, A).call(&WHO_AGAIN).await.unwrap_err();
    assert!(
        matches!(error.kind(), ErrorKind::Refused(why) if why.contains("no threads left")),
        "{error}"
    );
}

async fn a_pool_that_refuses_fails_an_event_that_must_not_run_twice<P: Carrier>(world: World) {
    let runs = Arc::new(AtomicUsize::new(0));
    let counted = runs.clone();
    let handlers = Handlers::new().with(async move |_: Who<false>| {
        counted.fetch_add(1, Relaxed);
        Err(PoolError::Stopped.into())
    });
    handlers.insert_fallback(async |_: String, _: Value| Err(PoolError::Stopped.into()));
    let _server = serve::<P>(&world, A, &handlers);
    let client = client::<P>(&world, A);
    let own = client.call(&WHO).await.unwrap_err();
    let default = client.call(&find_node(1)).await.unwrap_err();
    for error in [own, default] {
        assert!(matches!(error.kind(), ErrorKind::Failed(_)), "{error}");
    }
    assert_eq!(runs.load(Relaxed), 1);
}

async fn an_event_keeps_its_superclass_and_its_own_type_field<P: Carrier>(world: World) {
    #[derive(Serialize, Deserialize)]
    #[serde(rename = "test.Base#1")]
    struct Base {
        id: i64,
    }

    #[derive(Serialize, Deserialize)]
    #[serde(rename = "test.Derived#1")]
    struct Derived {
        #[serde(rename = "super")]
        base: Base,
        r#type: String,
    }

    impl Event for Derived {
        const NAME: &str = "test.Kind.derived";
        type Reply = String;
    }

    let describe = async |event: Derived| Ok(format!("{} {}", event.base.id, event.r#type));
    let _server = serve::<P>(&world, A, &Handlers::new().with(describe));
    let (base, r#type) = (Base { id: 5 }, "own".into());
    let reply = client::<P>(&world, A).call(&Derived { base, r#type }).await;
    assert_eq!(reply.unwrap(), "5 own");
}

async fn values_that_do_not_fit_fail_on_the_callers_side<P: Carrier>(world: World) {
    #[derive(Serialize, Deserialize)]
    #[serde(rename = "test.Count#1")]
    struct Count {
        from: u64,
    }

    impl Event for Count {
        const NAME: &str = "who";
        type Reply = i64;
    }

    let server = serve::<P>(&world, A, &named("no number"));
    let client = client::<P>(&world, A);
    for (from, why, connections) in [(u64::MAX, "fit a Java long", 0), (1, "expected i64", 1)] {
        let error = client.call(&Count { from }).await.unwrap_err();
        assert!(matches!(error.kind(), ErrorKind::Value(_)), "{error}");
        assert!(error.to_string().contains(why), "{error}");
        assert_eq!(server.channels().len(), connections);
    }
}

async fn an_event_s_shared_lists_are_bounded_and_charged_and_failures_are_counted<P: Carrier>(
    world: World,
) {
    #[derive(Serialize, Deserialize)]
    #[serde(rename = "a.Cube#1")]
    struct Cube {
        cells: Vec<Vec<Vec<i32>>>,
    }

    impl Event for Cube {
        const NAME: &str = "cube";
        type Reply = ();
    }

    let handlers = Handlers::new().with(async |_: Cube| {
        sleep(secs(2)).await;
        Err("on purpose".into())
    });
    let (server, client) = (serve::<P>(&world, A, &handlers), client::<P>(&world, A));
    let send = async |name: &str, side| {
        let cells = (0..3).fold(Value::Int(0), |inner, _| {
            List::new(vec![inner; side]).into()
        });
        let kind = Object::enum_constant("ringwire.EventType", name.to_owned());
        let event = Object::new("a.Cube#1", [("type", kind.into()), ("cells", cells)]);
        let reply = client
            .client()
            .call(P::pack_event(event.into()).unwrap())
            .await;
        P::unpack_reply(&reply.unwrap()).unwrap_err().to_string()
    };
    assert!(send("cube", 100).await.contains("max_expansion_ratio"));
    assert!(send(&"x".repeat(100_000), 1).await.len() < 200);
    let (failure, held) = tokio::join!(send("cube", 35), async {
        sleep(secs(1)).await;
        server.metrics().memory_bytes
    });
    assert!(
        failure.contains("on purpose") && held > 1 << 20,
        "{failure}, {held}"
    );
    let plain = Cube {
        cells: vec![vec![vec![0; 40_000]]],
    };
    let (_, held) = tokio::join!(client.call(&plain).into_future(), async {
        sleep(secs(1)).await;
        server.metrics().memory_bytes
    });
    let metrics = server.metrics();
    // In an object stream each number is an object.
    assert!(P::NAME == "dubbo" || held < 100_000, "{held}");
    assert_eq!((metrics.routes[0].failed, metrics.memory_bytes), (4, 0));
}
