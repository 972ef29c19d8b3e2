//! A URL, and after a line break its defaults.
#![no_main]

use zerolane::{Error, Url};

const SEEDS: [&str; 8] = [
    "camera/front",
    "shm:///a/b.c?qos=sensor&depth=3&hold=2&rate=7.5\nqos=latched",
    "intra://a?pool=1.5GiB&timeout=1s 200ms&device=cuda:1&copy=never&share=vmm&domain=7",
    "a?key=robot.key&device=cpu|intra://b?share=auto\ntimeout=0.5h",
    "a?timeout=18446744073709551615s 999999990ns 9ns&pool=18446744073709551615&rate=1e-19",
    "zenoh://a?listen=tcp/a:1,udp/b:2&connect=tcp/c:3&shm=1",
    "dds://a?as=Image",
    "a?as=cdr&shm=0&listen=a/b",
];

libfuzzer_sys::fuzz_target!(init: zerolane_fuzz::seed!(SEEDS), |input: &str| {
    let (text, defaults) = input.split_once('\n').unwrap_or((input, ""));
    check(text, defaults);
});

fn check(text: &str, defaults: &str) {
    let parsed = Url::with_defaults(text, defaults);
    assert_eq!(parsed.is_ok(), text.split('|').all(|one| Url::with_defaults(one, defaults).is_ok()));
    let url = match parsed {
        Ok(url) => url,
        Err(error) => {
            assert!(matches!(&error, Error::Url { url, .. } if text.contains(url)), "{error:?}");
            return assert!(!error.to_string().contains(char::is_control), "{error:?}");
        }
    };
    assert_eq!(Url::with_defaults(&url.to_string(), defaults).unwrap(), url);
    assert!((1..=16_384).contains(&url.hold()));
    assert!(url.topic().len() <= 255 && !url.topic().split('/').any(str::is_empty));
    let bare: Url = format!("{}://{}", url.scheme(), url.topic()).parse().unwrap();
    assert_eq!((bare.scheme(), bare.topic()), (url.scheme(), url.topic()));
    assert!(bare.same_topic(&url) || text.contains("domain=") || defaults.contains("domain="));
}
