"""Moves the pointer and presses keys, through the X server's XTEST extension."""

import time
from collections.abc import Iterator, Sequence
from ctypes import CDLL, byref, c_int, c_ulong, c_void_p

from hitch.browser.desktop.messages import DISPLAY, DesktopStep

_BUTTONS = {"left": 1, "middle": 2, "right": 3}
_WHEEL = {"up": 4, "down": 5, "left": 6, "right": 7}
_KEY_NAMES = {
    "ctrl": "Control_L",
    "control": "Control_L",
    "shift": "Shift_L",
    "alt": "Alt_L",
    "super": "Super_L",
    "meta": "Super_L",
    "enter": "Return",
    "esc": "Escape",
    "backspace": "BackSpace",
    "pageup": "Prior",
    "pagedown": "Next",
    "space": "space",
    **{f"arrow{way}": way.capitalize() for way in _WHEEL},
    "\n": "Return",
    "\t": "Tab",
}
# A keyboard's ordinary keys, and the multimedia keys, which are given whatever those lack.
_ORDINARY_CODES = range(9, 136)
_UPPER_CODES = range(136, 256)
_MODIFIER_CODES = range(203, 208)
_UNICODE_KEYSYM = 0x0100_0000
_DRAG_MOVES = 10
_KEY_SECONDS = 0.002
_STEP_SECONDS = 0.1
# For a program to read the keys that were pressed, before they are given other characters.
_CATCH_UP_SECONDS = 0.5


class InputDevices:
    def __init__(self) -> None:
        self._x, self._xtest = CDLL("libX11.so.6"), CDLL("libXtst.so.6")
        self._x.XOpenDisplay.restype = c_void_p
        for name in ("XStringToKeysym", "XkbKeycodeToKeysym", "XDefaultRootWindow"):
            getattr(self._x, name).restype = c_ulong
        self._display = c_void_p(self._x.XOpenDisplay(DISPLAY.encode()))
        self._root = c_ulong(self._x.XDefaultRootWindow(self._display))
        shift = self._x.XKeysymToKeycode(self._display, c_ulong(self._find_keysym("shift"))) & 0xFF
        # For each keysym, the keys to hold down. One that needs no shift comes last, and wins.
        self._codes: dict[int, tuple[int, ...]] = {
            self._x.XkbKeycodeToKeysym(self._display, code, 0, level): (*held, code)
            for level, held in ((1, (shift,)), (0, ()))
            for code in reversed(_ORDINARY_CODES)
        }
        # The spare keys, the one that was wanted longest ago first.
        self._spare = [code for code in _UPPER_CODES if code not in _MODIFIER_CODES]
        self._on_spare_keys: dict[int, int] = {}
        # Each upper key's keysym, without shift and with it.
        self._upper_keys = {
            code: [self._x.XkbKeycodeToKeysym(self._display, code, 0, level) for level in (0, 1)]
            for code in _UPPER_CODES
        }

    def find_pointer(self) -> tuple[int, int]:
        window, x, y, unused = c_ulong(), c_int(), c_int(), c_int()
        results = (window, window, x, y, unused, unused, unused)
        self._x.XQueryPointer(self._display, self._root, *map(byref, results))
        return x.value, y.value

    def has_window(self) -> bool:
        """Returns whether the window manager has given the keyboard to a window."""
        window, unused = c_ulong(), c_int()
        self._x.XGetInputFocus(self._display, byref(window), byref(unused))
        # 0 and 1 stand for no window, and for whichever is under the pointer.
        return window.value not in (0, 1, self._root.value)

    def parse_keys(self, combination: str) -> list[int]:
        """Returns the keysyms of a text such as ctrl+s. An unknown name gives 0."""
        *held, last = combination[:-1].split("+")
        last += combination[-1]
        # In Ctrl+S, nobody means shift.
        names = [*held, last.lower() if held and len(last) == 1 else last]
        return [self._find_keysym(name) for name in names]

    def perform(self, step: DesktopStep) -> None:
        if step.x is not None and step.y is not None:
            self._move(step.x, step.y)
        match step:
            case DesktopStep(action="click"):
                self._click(_BUTTONS[step.button], step.count)
            case DesktopStep(action="scroll", direction=str(direction)):
                self._click(_WHEEL[direction], step.count)
            case DesktopStep(action="drag", to_x=int(x), to_y=int(y)):
                self._drag(_BUTTONS[step.button], x, y)
            case DesktopStep(action="type", text=str(text)):
                self._type([self._find_keysym(character) for character in text])
            case DesktopStep(action="key", key=str(key)):
                self._assign_spare_keys(keysyms := self.parse_keys(key))
                for _ in range(step.count):
                    self._press(keysyms)
            case DesktopStep(action="wait", wait_ms=int(wait_ms)):
                time.sleep(wait_ms / 1000)
        self._pause(_STEP_SECONDS)

    def _move(self, x: int, y: int) -> None:
        self._xtest.XTestFakeMotionEvent(self._display, 0, x, y, c_ulong(0))
        self._pause(_STEP_SECONDS / _DRAG_MOVES)

    def _set_button(self, button: int, is_down: bool) -> None:
        self._xtest.XTestFakeButtonEvent(self._display, button, is_down, c_ulong(0))

    def _click(self, button: int, count: int) -> None:
        for is_down in (True, False) * count:
            self._set_button(button, is_down)

    def _drag(self, button: int, to_x: int, to_y: int) -> None:
        x, y = self.find_pointer()
        self._set_button(button, True)
        for done in range(1, _DRAG_MOVES + 1):
            self._move(x + (to_x - x) * done // _DRAG_MOVES, y + (to_y - y) * done // _DRAG_MOVES)
        self._set_button(button, False)

    def _type(self, keysyms: Sequence[int]) -> None:
        for count, batch in enumerate(self._split_by_spare_keys(keysyms)):
            self._pause(_CATCH_UP_SECONDS if count else 0)
            self._assign_spare_keys(batch)
            for keysym in batch:
                self._press([keysym])

    def _split_by_spare_keys(self, keysyms: Sequence[int]) -> Iterator[Sequence[int]]:
        """Yields the longest runs for which there are enough spare keys."""
        start, lacking = 0, set[int]()
        for index, keysym in enumerate(keysyms):
            if keysym not in self._codes and keysym not in lacking:
                if len(lacking) == len(self._spare):
                    yield keysyms[start:index]
                    start, lacking = index, set()
                lacking.add(keysym)
        yield keysyms[start:]

    def _press(self, keysyms: Sequence[int]) -> None:
        codes = list(dict.fromkeys(code for each in keysyms for code in self._find_codes(each)))
        for is_down, order in ((True, codes), (False, codes[::-1])):
            for code in order:
                self._xtest.XTestFakeKeyEvent(self._display, code, is_down, c_ulong(0))
        self._pause(_KEY_SECONDS)

    def _find_keysym(self, name: str) -> int:
        name = _KEY_NAMES.get(name.lower(), name)
        if len(name) == 1:
            return ord(name) if ord(name) < 0x100 else _UNICODE_KEYSYM + ord(name)
        find = self._x.XStringToKeysym
        return int(find(name.encode()) or find(name.capitalize().encode()))

    def _find_codes(self, keysym: int) -> tuple[int, ...]:
        return self._codes.get(keysym) or (self._on_spare_keys[keysym],)

    def _assign_spare_keys(self, keysyms: Sequence[int]) -> None:
        """Puts the keysyms that the keyboard lacks on spare keys, in one request.

        A program fetches the mapping at the first press after a change, and Xlib forgets a change
        that is announced during that fetch. So nothing may change between the presses of a text.
        """
        lacking = [each for each in dict.fromkeys(keysyms) if each not in self._codes]
        kept = {self._on_spare_keys.get(each) for each in lacking}
        new = [each for each in lacking if each not in self._on_spare_keys]
        self._spare.sort(key=kept.__contains__)
        for keysym in new:
            self._spare.append(code := self._spare.pop(0))
            self._on_spare_keys = {k: c for k, c in self._on_spare_keys.items() if c != code}
            self._on_spare_keys[keysym], self._upper_keys[code] = code, [keysym, keysym]
        if new:
            mapping = [each for levels in self._upper_keys.values() for each in levels]
            array, first = (c_ulong * len(mapping))(*mapping), _UPPER_CODES[0]
            self._x.XChangeKeyboardMapping(self._display, first, 2, array, len(_UPPER_CODES))

    def _pause(self, seconds: float) -> None:
        self._x.XSync(self._display, False)
        time.sleep(seconds)
