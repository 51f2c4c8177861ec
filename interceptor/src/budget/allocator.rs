//! The allocator keeps freed memory for a second in case it is needed again, and a flood frees much in that time.

use std::sync::LazyLock;

use mimalloc::sys::mi_option_purge_delay as PURGE_DELAY;

/// Chooses whether freed memory goes back to the kernel at once, which costs a system call each time.
pub(crate) fn release_promptly(is_prompt: bool) {
    static USUAL_DELAY: LazyLock<std::ffi::c_long> = LazyLock::new(|| mimalloc::option_get(PURGE_DELAY));
    let usual = *USUAL_DELAY;
    if is_prompt && mimalloc::option_get(PURGE_DELAY) != 0 {
        mimalloc::collect(true);
    }
    mimalloc::option_set(PURGE_DELAY, if is_prompt { 0 } else { usual });
}
