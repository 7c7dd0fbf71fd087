/* All that the firmware needs of its board. */
void board_print(const char *text);
