fn main() {
    share_heaps();
    drumlin::Drumlin::default().main()
}

/// Rows pass from thread to thread, and with a heap for each glibc keeps nearly twice the memory.
fn share_heaps() {
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code)]
    // SAFETY: it sets one number in the allocator, before any other thread exists.
    unsafe {
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, 2);
    }
}
