//! Returns freed memory to the kernel sooner than the allocator would by itself.

use std::{convert::Infallible, sync::LazyLock, time::Duration};

use mimalloc::sys::mi_option_purge_delay as PURGE_DELAY;

const RELEASE_INTERVAL: Duration = Duration::from_secs(5);

/// Releases the calling thread's freed memory every few seconds. Each runtime has to run this, because only the thread
/// that owns a page can release it, and the allocator would do so only after many more allocations.
pub async fn release_periodically() -> Infallible {
    loop {
        tokio::time::sleep(RELEASE_INTERVAL).await;
        mimalloc::collect(true);
    }
}

/// Chooses whether freed memory goes back to the kernel at once, which costs a system call each time. The allocator
/// usually keeps it for a second, and a flood frees much in that time.
pub fn release_promptly(is_prompt: bool) {
    static USUAL_DELAY: LazyLock<std::ffi::c_long> = LazyLock::new(|| mimalloc::option_get(PURGE_DELAY));
    let usual = *USUAL_DELAY;
    if is_prompt && mimalloc::option_get(PURGE_DELAY) != 0 {
        mimalloc::collect(true);
    }
    mimalloc::option_set(PURGE_DELAY, if is_prompt { 0 } else { usual });
}
