//! Where an exception keeps its cause, and the form in which it is sent.

use ringwire::dubbo::{Dubbo, Error, Exception, Reply};
use ringwire::java::{Object, Value};

use crate::wire::{hi, reply_frame, reply_in, request_frame, request_in};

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

#[test]
fn a_generic_caller_of_either_mode_gets_a_generic_exception() {
    for mode in ["true", "raw.return"] {
        let call = hi("Bo").generic().with_attachment("generic", mode);
        let (ticket, _) = request_in(request_frame(&Dubbo::new(), 1, &call));
        let reply = Reply::thrown(Exception::new("a.SoldOut", "no more"));
        let Err(Error::Thrown(sent)) = reply_in(reply_frame(ticket, &reply)).1.value().cloned()
        else {
            panic!("it was not thrown");
        };
        assert!(
            sent.object().class().ends_with(".GenericException"),
            "{mode}"
        );
        assert_eq!(sent.class(), "a.SoldOut");
    }
}

fn thrown(class: &'static str, field: &'static str, value: Object) -> Exception {
    let fields = [
        (field, value.into()),
        ("detailMessage", Value::Null),
        ("cause", Value::Null),
    ];
    Object::new(class, fields).into()
}
