//! Enums whose variants have a name in URLs, on the command line and in bindings.

/// Declares an enum with `ALL`, `name`, `Display`, serde and a `FromStr` whose error lists the valid names.
macro_rules! named_enum {
    (
        $(#[$meta:meta])*
        $vis:vis enum $name:ident: $what:literal {
            $($(#[$variant_meta:meta])* $variant:ident = $text:literal $(= $number:literal)?,)*
        }
    ) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        $vis enum $name {
            $($(#[$variant_meta])* #[doc = concat!("\n\nWritten `", $text, "`.")] #[serde(rename = $text)] $variant $(= $number)?,)*
        }

        impl $name {
            /// Every variant, in order.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name that [`str::parse`] reads.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $text),* }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::Error;

            fn from_str(text: &str) -> $crate::Result<Self> {
                match text {
                    $($text => Ok(Self::$variant),)*
                    _ => Err($crate::error::invalid!(
                        "unknown {} {text:?}; valid are {}", $what, [$($text),*].join(", ")
                    )),
                }
            }
        }
    };
}
pub(crate) use named_enum;
