//! Where an exception keeps its cause.

use ringwire::dubbo::Exception;
use ringwire::java::{Object, Value};

#[test]
fn a_cause_is_found_in_the_field_that_a_wrapper_keeps_it_in() {
    for (class, field) in [
        ("java.lang.reflect.InvocationTargetException", "target"),
        (
            "java.lang.reflect.UndeclaredThrowableException",
            "undeclaredThrowable",
        ),
        ("java.security.PrivilegedActionException", "exception"),
        ("java.lang.ClassNotFoundException", "ex"),
        ("java.rmi.RemoteException", "detail"),
    ] {
        let inner = Exception::new("java.lang.IllegalStateException", "sold out");
        let outer = thrown(class, field, inner.object().clone());
        let expected = format!("{class}\nCaused by: java.lang.IllegalStateException: sold out");
        assert_eq!(format!("{outer:#}"), expected);
    }
}

#[test]
fn a_field_of_such_a_name_that_holds_no_exception_is_no_cause() {
    let account = Object::new("a.Account", [("id", 7)]);
    assert!(thrown("a.Refused", "target", account).cause().is_none());
}

fn thrown(class: &'static str, field: &'static str, value: Object) -> Exception {
    let fields = [
        (field, value.into()),
        ("detailMessage", Value::Null),
        ("cause", Value::Null),
    ];
    Object::new(class, fields).into()
}
