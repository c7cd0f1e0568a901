/* Compares a backend's own declaration of a function with the vendor's, at compile time. */
#ifndef WEIR_TESTS_COMPARE_H
#define WEIR_TESTS_COMPARE_H

#include <type_traits>

/* A vendor's type as the backends write it: its objects are void, and its enums int. */
template <class T, class = void> struct plain { using type = T; };
template <class T> struct plain<T, std::enable_if_t<std::is_enum_v<T> && !std::is_const_v<T>>> {
    static_assert(sizeof(T) == sizeof(int));
    using type = int;
};
template <class T> struct plain<T, std::enable_if_t<std::is_class_v<T> && !std::is_const_v<T>>> { using type = void; };
template <class T> struct plain<const T> { using type = const typename plain<T>::type; };
template <class T> struct plain<T *> { using type = typename plain<T>::type *; };
template <class Result, class... Parameters> struct plain<Result(Parameters...)> {
    using type = typename plain<Result>::type(typename plain<Parameters>::type...);
};

/* NOLINTNEXTLINE(bugprone-macro-parentheses): a type */
#define SAME_FUNCTION(need, result, name, parameters)                                                                  \
    static_assert(std::is_same_v<plain<decltype(name)>::type, result parameters>, #name);
#define SAME_NUMBER(ours, theirs) static_assert(static_cast<long long>(ours) == static_cast<long long>(theirs), #theirs)

#endif
