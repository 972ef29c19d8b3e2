std_msgs/Header header
string type_name
uint8[] byte_form
