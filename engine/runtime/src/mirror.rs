//! Public enums that stand for enums of the core, so that the core can change freely.

/// Declares an enum that may grow, with the variants and the text of one in the core. When the
/// core's changes this stops compiling, so no change reaches users unnoticed.
macro_rules! mirror {
    ($(#[$meta:meta])* pub enum $name:ident: $core:ty {$(
        $(#[$doc:meta])* $variant:ident
        $(($value:ident: $type:ty))?
        $({ $($(#[$field_doc:meta])* $field:ident: $field_type:ty,)* })?,
    )*}) => {
        $(#[$meta])*
        #[non_exhaustive]
        pub enum $name {
            $($(#[$doc])* $variant $(($type))? $({ $($(#[$field_doc])* $field: $field_type,)* })?,)*
        }

        #[doc(hidden)]
        impl From<$core> for $name {
            fn from(core: $core) -> $name {
                type Core = $core;
                match core {$(
                    Core::$variant $(($value))? $({ $($field),* })? =>
                        $name::$variant $(($value))? $({ $($field),* })?,
                )*}
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                type Core = $core;
                match self.clone() {$(
                    $name::$variant $(($value))? $({ $($field),* })? =>
                        std::fmt::Display::fmt(&Core::$variant $(($value))? $({ $($field),* })?, f),
                )*}
            }
        }

        impl std::error::Error for $name {}
    };
}
pub(crate) use mirror;
