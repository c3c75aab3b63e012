"""Everything that users call, small and large, beside the fastest peer."""
