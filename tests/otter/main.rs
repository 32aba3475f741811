//! Otter's typed events, over both carriers.

#[path = "../support/mod.rs"]
mod support;

/// Makes a test for each carrier of each generic function named. They run on the virtual clock.
macro_rules! on_each_carrier {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[test]
            fn over_dubbo() {
                ringwire::testing::simulate(1, super::$test::<ringwire::dubbo::Dubbo>);
            }

            #[test]
            fn over_rocketmq() {
                ringwire::testing::simulate(1, super::$test::<ringwire::rocketmq::RocketMq>);
            }
        }
    )*};
}

mod events;
mod handlers;
mod peer;
mod recovery;
mod sim;
mod sockets;
