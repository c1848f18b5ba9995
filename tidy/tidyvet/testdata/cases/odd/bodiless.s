// The compiler allows a function with no body in a package that has assembly.
