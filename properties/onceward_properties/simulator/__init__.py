"""The deterministic simulator on which every lockstep profile is built."""
